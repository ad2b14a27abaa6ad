"""What `scripts/demo` adds around the shop, so that it can be broken on purpose. Do not copy it."""
