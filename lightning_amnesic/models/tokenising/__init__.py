"""From sentences to labelled word pieces, and from those to model inputs."""
