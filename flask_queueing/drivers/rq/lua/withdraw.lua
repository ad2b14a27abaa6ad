-- Drops a staged change unless it has been committed. A commit that arrives later then fails.
-- Writes: the stage keys. Returns 1 if the change is withdrawn, and 0 if it was committed.
local id = args[1]
if call('EXISTS', P .. 'fq:committed:' .. id) == 1 then return 0 end
if stage().id == id then
  if stage().state == 'committed' then return 0 end
  clear_stage()
end
return 1
