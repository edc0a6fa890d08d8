# How Hydra runs a study. It has a file of its own so that an experiment can override it.
defaults:
  - override /hydra/sweeper: study
  - override /hydra/launcher: joblib
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  mode: MULTIRUN # even one cell is several jobs
  run:
    dir: ${out}
  sweep:
    dir: ${hydra.run.dir}
    subdir: .
  output_subdir: null
  launcher:
    _target_: hydra_plugins.trunclab_sweeper.StudyLauncher # with the chosen one's settings
  job:
    name: trunclab
  help:
    template: |
      Train agents and compare the ways to treat a time limit.

        python train.py -m algo=dqn,ddqn,dueling,d3qn truncation=on,off      the 4 x 2 grid
        python train.py algo=d3qn truncation=off seeds=5 train.lr=2e-3       one cell
        python train.py -m env=gym env.id=Acrobot-v1 truncation=on,off       any Gymnasium task
        python train.py -m env=pendulum algo=ppo,sac truncation=on,off       continuous actions
        python train.py -m truncation=on,off seeds=auto                      until it is settled
        python train.py -m experiment=ablation                               reward against target
        python train.py out=outputs/mine seeds=50                            run again to continue

      Installed, `python train.py` is `trunclab-train`. --hydra-help lists Hydra's own flags.

      == Groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (key=value) ==
      $CONFIG
