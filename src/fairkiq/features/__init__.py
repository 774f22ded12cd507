"""A folder for each feature, with its API, its calls to the store and its Lua."""
