FROM python:3.11.14-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl redis-server \
    && rm -rf /var/lib/apt/lists/*

# In a layer of its own, because it is large and seldom changes.
RUN pip install --no-cache-dir torch==2.13.0

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src

RUN useradd --create-home reflexq && install -d -o reflexq -g reflexq /data
USER reflexq
WORKDIR /data
ENV REFLEXQ_HOME=/data HF_HOME=/data/huggingface

CMD ["reflexq", "worker"]
