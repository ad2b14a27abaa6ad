"""The same job on the other queues. Each module has `dispatch(number)`, and maybe `install()`."""
