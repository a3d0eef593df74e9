"""What operators do across both apps: export, erasure, holds, policy and the dashboard."""
