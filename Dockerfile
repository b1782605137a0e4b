# One image for the scheduler, the workers and the dashboard. For your own app, copy it in place of examples/.
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY broker broker
COPY scheduler scheduler
COPY worker worker
COPY client client
RUN python -m venv /venv && /venv/bin/pip install --no-cache-dir '.[ui,history]'

FROM python:3.13-slim
RUN useradd --create-home --uid 10001 headrace
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY examples examples
USER headrace
CMD ["headrace", "--help"]
