import sys

from airflow_provider_cdc.demo import main

sys.exit(main())
