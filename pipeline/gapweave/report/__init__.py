"""The HTML report, and its charts as functions for notebooks."""
