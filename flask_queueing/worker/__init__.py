"""`flask queue work`: a supervisor that talks to the store, and warm children that run jobs."""
