"""The tenant policy: a user's function, asked as seldom as is safe."""
