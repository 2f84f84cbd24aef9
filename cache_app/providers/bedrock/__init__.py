"""Amazon Bedrock's runtime."""
