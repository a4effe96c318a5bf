"""The results folder: writing, owning, reading and migrating it. Imports no torch."""
