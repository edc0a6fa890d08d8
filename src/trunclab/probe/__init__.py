"""Read how someone else's learner treats the ends of episodes, from its actions alone."""
