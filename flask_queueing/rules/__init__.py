"""The queue's rules, one to a file. Each is plain Python over a store's `Transaction`."""
