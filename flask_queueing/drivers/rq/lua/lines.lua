-- Gets a queue's lines ready to be read, with at least `wanted` of its plain jobs in theirs.
-- Writes: the keys of lines. Returns 1 if it has to run again.
local queue, wanted = unpack(args)
if not (has_lines(queue) and is_usable(queue) and may_write()) then return 0 end
local lines = open_lines(queue)
local _, has_more = drop_the_taken(lines)
if has_more then return 1 end
return (opened[queue] and not fill_plain_line(lines, wanted)) and 1 or 0
