"""The web service, the dashboard and the report."""
