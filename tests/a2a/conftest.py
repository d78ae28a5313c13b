from reach_fabric.adapters.a2a import sdk

sdk.load()
