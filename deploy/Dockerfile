# Build from the repository's root: docker build -f deploy/Dockerfile --build-arg EXTRAS=langgraph,mcp .
FROM python:3.13-slim-trixie

ARG EXTRAS=""
ENV PYTHONUNBUFFERED=1 AGENTHOST_MODE=hosted AGENTHOST_DATA_DIR=/data

# For `backup` and `restore`. Its version, 17, must be no older than the server's.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client-17 \
    && rm -rf /var/lib/apt/lists
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY agenthost /source/agenthost
COPY checkpoints_app /source/checkpoints_app
COPY sessions_app /source/sessions_app
RUN pip install --no-cache-dir -c /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}" \
    && useradd --uid 10001 --create-home agenthost \
    && install -d -o agenthost -m 700 /data

USER 10001
# Copy or mount your agents here, and name them in AGENTHOST_AGENTS.
WORKDIR /agents
EXPOSE 8088
ENTRYPOINT ["agenthost"]
CMD ["serve", "--host", "0.0.0.0"]
