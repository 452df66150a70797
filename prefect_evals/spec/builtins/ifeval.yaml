# IFEval (Zhou et al., 2023). Its checkers are lm-eval's own, so it needs the [lm-eval] extra.
version: 1
use: lm-eval:ifeval
chat: false
truncate: left
