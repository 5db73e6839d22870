"""Host code around compiled calls: compilation, threads, groups, chunks and meshes."""
