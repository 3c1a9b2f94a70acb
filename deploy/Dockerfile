# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg MODEL=Hcompany/NeoMME-260M-Retriever -t colpali-rag .
FROM python:3.11.14-slim-bookworm

# PDFs that embed no fonts are drawn with these fonts. LibreOffice converts Office files, and tini reaps the
# processes that it leaves.
RUN apt-get update \
    && apt-get install -y --no-install-recommends fontconfig fonts-liberation fonts-noto-core fonts-noto-cjk \
        fonts-crosextra-carlito fonts-crosextra-caladea \
        libreoffice-writer libreoffice-calc libreoffice-impress libreoffice-math tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY deploy/platforms.py /src/deploy/
COPY shared /src/shared
COPY integrations /src/integrations
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[serve,ocr]"

RUN useradd --create-home --uid 1000 app && install -d -o app /data /models
USER 1000
WORKDIR /data

# With MODEL, its weights are baked in. Without, a model is downloaded into /data at the first start.
ARG MODEL=
RUN if [ -n "$MODEL" ]; then HF_HOME=/tmp/hub colpali-rag download "$MODEL" /models/baked && rm -rf /tmp/hub; fi
ENV COLPALI_RAG_MODEL=${MODEL:+/models/baked} COLPALI_RAG_HOST=0.0.0.0 HF_HOME=/data/huggingface
# With a Qdrant server, uploads wait under this folder.
ENV XDG_STATE_HOME=/data/state

EXPOSE 8765
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8765/health').raise_for_status()"]
ENTRYPOINT ["tini", "-s", "--", "colpali-rag"]
CMD ["serve"]
