"""SQL Server Agent, as far as it runs the capture and cleanup jobs."""
