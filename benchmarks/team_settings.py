"""The multi-agent tasks, and the settings that the peers ship with, as overrides of our configs."""

BALANCE = ("env=vmas", "env.id=balance", "env.kwargs.n_agents=3", "env.max_steps=100")
SPREAD = (
    "env=pettingzoo",
    "env.id=mpe2.simple_spread_v4",
    "env.kwargs.N=3",
    "env.kwargs.max_cycles=100",
)

_SHARED = (
    "model.hidden=[256,256]",
    "model.activation=tanh",
    "model.init=default",
    "model.share_params=true",
    "model.agent_ids=false",
    "normalize.observations=false",
    "optim.lr=5e-5",
)
_MAPPO = (
    "epochs=45",
    "gae_lambda=0.9",
    "clip_epsilon=0.2",
    "entropy_coeff=0",
    "loss.critic_coeff=1",
    "normalize.returns=false",
    "normalize.advantages=false",
)

SCRIPT_MAPPO = (
    *_SHARED,
    *_MAPPO,
    "env.num_envs=600",
    "rollout_steps=100",
    "batch_size=4096",
    "gamma=0.9",
    "optim.eps=1e-8",
    "optim.max_grad_norm=40",
)

_BENCHMARL = (
    *_SHARED,
    "env.num_envs=10",
    "rollout_steps=600",
    "gamma=0.99",
    "optim.eps=1e-6",
    "optim.max_grad_norm=5",
)
_BENCHMARL_OFF_POLICY = (
    *_BENCHMARL,
    "batch_size=128",
    "updates_per_frame=0.16666667",  # A sixth, rounded up so that no round loses an update.
    "warmup_frames=0",
    "buffer.size=1000000",
    "buffer.n_step=1",
    "tau=0.005",
)
BENCHMARL_MAPPO = (*_BENCHMARL, *_MAPPO, "env.kwargs.continuous_actions=true", "batch_size=400")
BENCHMARL_MASAC = (
    *_BENCHMARL_OFF_POLICY,
    "env.kwargs.continuous_actions=true",
    "num_critics=2",
    "policy_delay=1",
    "loss.alpha_init=1",
)
BENCHMARL_QMIX = (
    *_BENCHMARL_OFF_POLICY,
    "env.kwargs.continuous_actions=false",
    "mixer.width=32",
    "epsilon={start:0.8,end:0.01,over:0.1}",
    "loss.double_dqn=false",
    "loss.loss_function=l2",
)
