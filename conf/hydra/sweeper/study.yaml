# Hydra's grid sweep, with every cell checked first and its seeds spread over jobs.
_target_: hydra_plugins.trunclab_sweeper.StudySweeper
params: {}
