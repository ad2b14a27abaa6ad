"""Each function that `__main__` lists takes the `Run`, then prints a table or notes targets."""
