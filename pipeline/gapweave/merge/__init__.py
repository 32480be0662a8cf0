"""The event-time merge: which records are new, when a window closes, and what its row holds."""
