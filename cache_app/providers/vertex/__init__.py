"""Google Cloud's Vertex AI, which serves Gemini's format and Anthropic's."""
