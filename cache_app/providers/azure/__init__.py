"""Azure OpenAI and Foundry, which serve OpenAI's and Anthropic's formats at paths of their own."""
