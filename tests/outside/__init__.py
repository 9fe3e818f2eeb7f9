"""What a researcher might write in a project of their own. No package knows of these."""
