# Not tested. From the project's root: docker build -f deploy/Dockerfile -t chronos-dist .
FROM python:3.14-slim
# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/chronos-dist
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY airflow_dags airflow_dags
COPY chronos_dist chronos_dist
RUN pip install --no-cache-dir -c constraints.txt . && useradd --create-home forecaster
COPY conf conf
COPY jobs jobs
USER forecaster
ENV RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
CMD ["chronos-dist", "--help"]
