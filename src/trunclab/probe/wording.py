"""What the probe says of each mode, fault and obstacle."""

from typing import NamedTuple

from trunclab.probe.judge import FEWEST_STEPS


class Obstacle(NamedTuple):
    progress: str
    reason: str
    remedy: str | None = None  # None if more steps may be all that it takes


OBSTACLES = {
    "not_made": Obstacle(
        "waiting for the script to make the environment",
        "The script never made an environment with gym.make or gymnasium.make.",
        "Register your task and make it by its id, and see that the command keeps PYTHONPATH.",
    ),
    "no_gradient": Obstacle(
        "", "No gradient reached a linear layer of PyTorch.", "Let it train until it has updated."
    ),
    "out_of_time": Obstacle("", "Its gradients have not been read yet."),
    "unrepeatable": Obstacle(
        "",
        "Two runs with the same seeds made different updates.",
        "Switch off its threads, or whatever else depends on the clock.",
    ),
    "not_finite": Obstacle("", "Its gradients are not finite.", "Look for a division by 0."),
    "few_rows": Obstacle(
        "",
        "For some kind of step, no gradient answers to a change in the target.",
        "If the loss is flat there, as Huber's is at a large penalty, try a squared error.",
    ),
    "unclear": Obstacle(
        "",
        "Its gradients fit no known target.",
        "Try it with a squared error, and with no shaping of rewards or standardising of returns.",
    ),
    "mixed": Obstacle(
        "",
        "Each row's gradient depends on the targets of the whole batch.",
        "See whether the loss broadcasts predictions of shape [B, 1] against targets of shape [B].",
    ),
    "no_limit": Obstacle(
        "",
        "The script ignores `truncated`, but its task, as it uses it, never times out.",
        "Probe it on a task that has a time limit.",
    ),
    "typed_sizes": Obstacle(
        "",
        "With no gradient of PyTorch to read, the script was given a small task to learn, in other "
        "spaces than its own.",
        "Let it take its sizes from env.observation_space and env.action_space.",
    ),
    "typed_limit": Obstacle(
        "",
        "The script may count steps to its task's real limit, which the probe's task lacks.",
        "Let it use `truncated`, or read the limit from env.spec.max_episode_steps.",
    ),
    "brief": Obstacle(
        "collecting choices", f"No answer can rest on fewer than {FEWEST_STEPS:,} steps."
    ),
    "frozen": Obstacle(
        "the policy neither explores nor changes",
        "The policy kept repeating its actions, as in an evaluation.",
        "Run the script's training, with exploration.",
    ),
    "control": Obstacle(
        "waiting for it to learn the control question",
        "The script has not learned the control question, which has no timeout in it. It may need "
        "more steps, a shorter warm-up, or more exploration.",
    ),
    "early": Obstacle(
        "it has learned the control question; giving its values time to settle",
        "The script has learned the control question, but its values may still be on their way.",
    ),
    "untried": Obstacle(
        "waiting for it to try every door",
        "The script has hardly tried some doors. It may need more steps, or more exploration.",
    ),
    "unsettled": Obstacle(
        "waiting for the last answers",
        "Its answers are not yet clear, or fit no known treatment. More exploration may help.",
    ),
    "clock": Obstacle(
        "",
        "The learner tells an episode's first step from its last, so it sees a clock or remembers. "
        "With a clock, as in time_aware, it is right to end the future at a timeout.",
        "To probe its targets, switch off its time feature, frame stack or recurrence.",
    ),
    "hidden": Obstacle(
        "",
        "These two faults can hide one at terminations.",
        "Put them right, and probe again.",
    ),
    "no_reset": Obstacle(
        "",
        "The script goes on stepping episodes that have ended.",
        "Reset when `terminated or truncated`, and switch off any repeating of actions.",
    ),
}
TARGET = "target = reward + gamma * (1 - terminated) * value(final_observation)"
GAE = "advantage = target - value(state) + gamma * lam * (1 - (terminated | truncated)) * advantage"
RIGHT_MODES = {
    "bootstrap": "At a timeout the target adds the value of the final observation. That is right "
    "when the limit only serves training.",
    "drop": "A timeout's step is never learned from. That biases no value, and costs one step an "
    "episode.",
}
WRONG_MODES = {
    "terminal": "At a timeout the target is the reward alone, as if the task had ended. Unless the "
    "learner sees the time that is left, the world seems to end at random, and its values shrink.",
    "last_value": "At a timeout the target adds the value of the state before the last step, not "
    "of the one that the step led to. The last action is never credited with where it leads.",
    "leak": "At a timeout the value of the next episode flows into this one. Either the reset's "
    "observation is stored as the successor, or the trace or n-step window runs on, or the step "
    "on which a vector environment resets is learned from.",
}
SUCCESSOR = (
    "final_observation is what step() returned before any reset. A vector environment that resets "
    'on the same step has it in info["final_obs"], or info["final_observation"] in Gymnasium 0.29. '
    "One that resets on the next step returns it; never learn from that next step."
)
PAST_TERMINATION = "A termination has no future, yet the target adds one."
PAST_BOTH = (
    "When the task ends on the very last step, both flags are true. That is a termination, and the "
    "script does not take it for one. `1 - done + truncated` does this, as does any test of "
    "`truncated` or of the step count alone:"
)
EVIDENCE = {
    "control": "learns at all (the control)",
    "timeout_reward": "learns from a timeout's reward",
    "no_clock": "cannot tell an episode's first step from its last",
    "final_observation": "values a timeout's final observation",
    "next_episode": "values the episode after a timeout",
    "last_state": "values the state before a timeout, and not before both flags",
    "last_state_always": "values the state before the limit, whatever the flags",
    "past_termination": "values what follows a termination",
    "last_state_past_termination": "values the state before a termination",
    "past_both": "takes both flags for something other than a termination",
}
# From docs/atlas.md.
COSTS = {
    "terminal": "In trunclab's atlas this lowered the return in 10 of 26 settled comparisons, at "
    "worst to a random policy's. It costs most where values are large and timeouts frequent.",
    "leak": "In trunclab's atlas this lowered the return in 3 of 9 settled comparisons, by up to "
    "41% at short limits.",
    "last_value": "It is a shortcut that cost nothing in any of the 13 settled comparisons of "
    "trunclab's atlas.",
}
FAULTS = {
    "no_discount": "No discount: the future has a weight of 1. Values grow without bound on a task "
    "that never terminates, and other tasks are learned more slowly or less stably.",
    "flipped": "Flipped reward: a larger reward lowers the target. Unless these values are costs, "
    "the agent learns to do as badly as it can.",
    "shifted": "Shifted reward: a step's target has the reward of another step, so actions "
    "get the wrong credit. The sparser the rewards, the more this costs.",
    "no_future": "No future: an ordinary step's target is its reward alone, so the agent is "
    "greedy for the next reward. See whether the mask for endings is inverted.",
    "twice": "Future counted twice: the values in a target weigh more than 1, so they can explode.",
    "autoreset": "Autoreset step: the script learns from the step on which a vector environment "
    "resets, which ignores its action and leads from a final observation into the next episode. "
    "Mask that step. It costs at most as `leak` does, which in trunclab's atlas was up to 41%.",
    "steps_on": "Steps on after an ending: the script does not reset when an episode has ended, so "
    "it plays longer episodes than its task defines, and its returns cannot be compared with "
    "others'. Reset when `terminated or truncated`.",
    "final_rewards": "Never learns from final rewards: the step that terminates is left out, so a "
    "reward for winning or failing is lost. That can cost everything on a task with a goal.",
}
NOTES = {
    "through_target": "Gradients flow through the target, as in a residual-gradient method. If "
    "that is not meant, detach the target; it slows learning.",
    "offset": "The reward is shifted by a constant. That changes the best policy if episodes can "
    "terminate, and the cost of a mistake at timeouts.",
    "own_reward": "c is a reward of the script's own, which it uses in place of the task's.",
    "standardised": "The rows of a batch affect each other, as when returns are standardised, so "
    "the discount cannot be measured.",
    "distributional": "The loss is no function of a TD error, as in C51, so the discount cannot be "
    "measured.",
    "own_limit": "The script cuts episodes off before its task does, and was judged at that.",
    "real_limit": "The script counts steps to its task's real limit, so it was judged at that.",
}
STEPS = {
    "ordinary": "an ordinary step",
    "timeout": "a timeout",
    "termination": "a termination",
    "both": "both flags",
}
