"""Many attempts on one event loop, and how they share the app's blocking database."""
