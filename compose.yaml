# A throwaway SQL Server for the tests; see docs/real-server.md. Not yet run: it needs an x86-64 host with Docker.
services:
  sqlserver:
    image: mcr.microsoft.com/mssql/server:${MSSQL_VERSION:-2022}-latest
    platform: linux/amd64
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_PID: Developer
      MSSQL_AGENT_ENABLED: "true"
      MSSQL_SA_PASSWORD: Scratch-Server-1
    ports:
      - 127.0.0.1:14330:1433
    healthcheck:
      # Agent starts after the engine, and until then no table can be enabled.
      test:
        - CMD-SHELL
        - >-
          /opt/mssql-tools18/bin/sqlcmd -b -C -U sa -P "$$MSSQL_SA_PASSWORD" -Q
          "IF NOT EXISTS (SELECT 1 FROM sys.dm_exec_sessions WHERE program_name = N'SQLAgent - Generic Refresher')
          THROW 50000, N'Agent has not started.', 1"
      interval: 5s
      retries: 40
