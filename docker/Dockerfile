# One image for the Prefect server, the worker and the `tokenizer` command. Build it from the repository's root:
#   docker build -f docker/Dockerfile -t tokengraft .

FROM python:3.11-slim AS build
# Such as "[dask]" or "[dask,torch]".
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml README.md ./
COPY tokengraft tokengraft
COPY flows flows
COPY tasks tasks
COPY deployments deployments
RUN python -m venv /opt/tokengraft && /opt/tokengraft/bin/pip install --no-cache-dir ".${EXTRAS}"

FROM python:3.11-slim
RUN useradd --create-home --uid 10001 tokengraft
COPY --from=build /opt/tokengraft /opt/tokengraft
# Prefect would unpack its UI into site-packages, which this user cannot write.
ENV PATH=/opt/tokengraft/bin:$PATH \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/tokengraft/ui
USER 10001
WORKDIR /home/tokengraft
CMD ["tokenizer", "--help"]
