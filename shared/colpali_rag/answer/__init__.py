"""Pages in, an answer out: the prompt, a client for OpenAI-compatible servers, and the check of citations."""
