"""Small helpers that know nothing about jobs: parsing, naming, ids and text."""
