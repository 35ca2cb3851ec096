# Not yet run; see docs/real-server.md.
name: Real server

on:
  workflow_dispatch:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    name: SQL Server ${{ matrix.version }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        version: ["2019", "2022"]
    env:
      MSSQL_VERSION: ${{ matrix.version }}
      CDC_TEST_MSSQL_URI: mssql://sa:Scratch-Server-1@127.0.0.1:14330?encryption=require
      CDC_TEST_MSSQL_TIMEZONE: ${{ matrix.version == '2019' && 'UTC' || '' }}
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --wait
      - run: make test-real-server
      - if: failure()
        run: docker compose logs
