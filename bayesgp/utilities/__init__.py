"""What every part uses: errors, checks of arguments, safe writing of files, and how JAX and ArviZ are called."""
