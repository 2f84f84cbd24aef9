"""What happened, and what may we claim?"""
