# Qdrant, the service and vLLM on one machine with one NVIDIA GPU:
#   COLPALI_RAG_API_KEY=choose-one docker compose -f deploy/compose.yaml up
name: colpali-rag

x-gpu: &gpu
  resources:
    reservations:
      devices:
        - { driver: nvidia, count: 1, capabilities: [gpu] }

services:
  qdrant:
    image: qdrant/qdrant:v1.18.3
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes:
      - qdrant:/qdrant/storage
    healthcheck:
      # The image has bash, but neither curl nor wget.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/6333 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && head -n 1 <&3 | grep -q ' 200 '
      interval: 5s
      start_period: 10m # A large index takes minutes to load.
    restart: unless-stopped

  vllm:
    image: vllm/vllm-openai:${VLLM_VERSION:-v0.26.0}
    command:
      - ${LLM:-Qwen/Qwen2.5-VL-7B-Instruct}
      - --limit-mm-per-prompt={"image":8}
      - --max-model-len=32768
      - --gpu-memory-utilization=0.7
    environment:
      VLLM_NO_USAGE_STATS: "1"
    volumes:
      - vllm:/root/.cache/huggingface
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 60m # The first start downloads the model.
    shm_size: 8gb
    deploy: *gpu
    restart: unless-stopped

  service:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        MODEL: ${MODEL:-Hcompany/NeoMME-260M-Retriever}
    init: true
    environment:
      COLPALI_RAG_API_KEY: ${COLPALI_RAG_API_KEY:?choose a key for the service}
      COLPALI_RAG_INDEX: http://qdrant:6333
      COLPALI_RAG_BASE_URL: http://vllm:8000/v1
      COLPALI_RAG_LLM: ${LLM:-Qwen/Qwen2.5-VL-7B-Instruct}
      # Without this, a GPU that cannot be used would give a healthy service on the CPU.
      COLPALI_RAG_DEVICE: ${DEVICE:-cuda}
      COLPALI_RAG_MAX_GPU_MEMORY: ${MAX_GPU_MEMORY:-10GB}
    volumes:
      - service:/data # Uploads wait here, and outlive the container.
    ports:
      - 127.0.0.1:8765:8765
    # Only answers need vLLM, so search does not wait for it.
    depends_on:
      qdrant: { condition: service_healthy }
    stop_grace_period: 1m
    deploy: *gpu
    restart: unless-stopped

volumes:
  qdrant:
  service:
  vllm:
