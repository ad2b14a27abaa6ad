"""The ways in which an app can use SQLAlchemy. Each file adapts one of them to `AppDatabase`."""
