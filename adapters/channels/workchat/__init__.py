"""What the adapters of DingTalk, WeCom and Feishu have in common."""
