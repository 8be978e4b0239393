# From graphkey's checkout:
#   pip wheel --no-deps -w examples/service/wheels . && docker build examples/service
FROM python:3.12-slim AS base
WORKDIR /app
COPY wheels wheels
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt wheels/*.whl
COPY *.py ./
ENV GRAPHKEY_DIR=/opt/graphkey GRAPHKEY_TARGET=portable

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++
RUN graphkey run --direct -- python start_once.py
# A new cache is private to its maker.
RUN chmod -R a+rX /opt/graphkey

FROM base
COPY --from=build /opt/graphkey /opt/graphkey
RUN useradd --uid 1000 service
USER 1000
# This stage has no compiler, so the build fails here unless every start is a hit.
RUN graphkey run --direct --strict -- python start_once.py
CMD ["graphkey", "run", "--direct", "--", "uvicorn", "--host", "0.0.0.0", "--port", "8000", "app:app"]
