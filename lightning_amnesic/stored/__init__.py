"""Every format that users keep on disk, and the migrations that open older files."""
