//! The settings that describe a convolution or a pooling.

use super::{Convolution, Pass, Role, Sliding};
use crate::family::{DTYPE, Family, FamilyProblem, Operand, Setting, Settings, setting};
use crate::{BinaryOp, Formula, ProblemError, Term, View};

const LAYOUT: Setting = setting("layout", "nhwc", "nhwc or nchw, for every tensor");
const BATCH: Setting = setting("batch", "32", "how many images");
const SIDE: Setting = setting("side", "28", "the height and the width of an image");
const CHANNELS: Setting = setting("channels", "128", "the channels of an image");
const WINDOW: Setting = setting("window", "3", "the height and the width of the window");
const STRIDE: Setting = setting("stride", "1", "from one window to the next");
const PADDING: Setting = setting("padding", "1", "what is added on each side of an image");
const DILATION: Setting = setting("dilation", "1", "from one tap to the next");

pub(crate) const CONV: Family = Family::new(
    "conv",
    "activation(conv2d(x, w) + bias), or one of its gradients",
    &[
        DTYPE,
        setting("pass", "forward", "forward, data or weight"),
        LAYOUT,
        BATCH,
        SIDE,
        CHANNELS,
        setting("filters", "128", "the channels of the result"),
        setting(
            "groups",
            "1",
            "the groups that the channels are divided into",
        ),
        WINDOW,
        STRIDE,
        PADDING,
        DILATION,
        setting("bias", "false", "whether to add a value for each channel"),
        setting(
            "activation",
            "none",
            "a function of one value, such as relu",
        ),
    ],
    &[
        "bias=true activation=relu batch=64",
        "dtype=bf16 layout=nchw batch=64",
        "channels=3 filters=64 side=224 window=7 stride=2 padding=3",
        "groups=128 bias=true",
        "pass=data stride=2 batch=64",
        "pass=weight",
    ],
    |settings| {
        let passes = [
            ("forward", Pass::Forward),
            ("data", Pass::DataGradient),
            ("weight", Pass::WeightGradient),
        ];
        let (_, pass) = settings.choice("pass", &passes, |(name, _)| name)?;
        let (mut formula, mut inputs) = (Formula::default(), Vec::new());
        let mut value = formula.push(Term::Product);
        if settings.get("bias")? {
            inputs.push(View {
                strides: vec![0, 1, 0, 0],
                ..View::contiguous(settings.get("dtype")?, &[])
            });
            let bias = formula.push(Term::Input(0));
            value = formula.binary(BinaryOp::Add, value, bias);
        }
        value = settings.activation(&mut formula, value, settings.get("dtype")?)?;
        formula.output(value);
        problem(
            settings,
            pass,
            [settings.get("filters")?, settings.get("groups")?],
            formula,
            inputs,
        )
    },
);

pub(crate) const POOL: Family = Family::new(
    "pool",
    "the greatest element or the mean of each window",
    &[
        DTYPE,
        setting("op", "max", "max or avg"),
        LAYOUT,
        BATCH,
        SIDE,
        CHANNELS,
        WINDOW,
        STRIDE,
        PADDING,
        DILATION,
    ],
    &["stride=2", "op=avg dtype=f32 layout=nchw window=7"],
    |settings| {
        let passes = [
            ("max", Pass::MaxPool),
            (
                "avg",
                Pass::AvgPool {
                    counts_padding: true,
                },
            ),
        ];
        let (_, pass) = settings.choice("op", &passes, |(name, _)| name)?;
        problem(
            settings,
            pass,
            [settings.get("channels")?; 2],
            Formula::of(Term::Product),
            Vec::new(),
        )
    },
);

fn problem(
    settings: &Settings<'_>,
    pass: Pass,
    [filters, groups]: [u64; 2],
    formula: Formula,
    inputs: Vec<View>,
) -> Result<FamilyProblem, ProblemError> {
    let pair = |key| settings.get::<u64>(key).map(|value| [value; 2]);
    let (dtype, channels, side, window) = (
        settings.get("dtype")?,
        settings.get("channels")?,
        pair("side")?,
        pair("window")?,
    );
    let mut conv = Convolution {
        pass,
        image: [settings.get("batch")?, channels, side[0], side[1]],
        filter: [filters, channels / groups.max(1), window[0], window[1]],
        groups,
        sliding: Sliding {
            stride: pair("stride")?,
            padding: pair("padding")?,
            dilation: pair("dilation")?,
        },
        operands: Vec::new(),
        formula,
        inputs,
        scalars: Vec::new(),
        outputs: Vec::new(),
    };
    let turns = usize::from(settings.choice("layout", &["nhwc", "nchw"], |name| name)? == "nhwc");
    let tensor = |&role: &Role| {
        let mut shape = conv.shape(role)?;
        shape[1..].rotate_left(turns);
        let mut view = View::contiguous(dtype, &shape);
        view.strides[1..].rotate_right(turns);
        Ok((view, Operand::new(name(pass, role), dtype, shape)))
    };
    let (roles, result) = pass.roles();
    let (views, mut operands): (_, Vec<_>) = roles
        .iter()
        .map(tensor)
        .collect::<Result<_, ProblemError>>()?;
    let ((view, out), channels) = (tensor(&result)?, conv.shape(result)?[1]);
    operands.extend(
        conv.inputs
            .iter()
            .map(|_| Operand::new("bias", dtype, [channels])),
    );
    operands.push(out.written());
    (conv.operands, conv.outputs) = (views, vec![view]);
    let factors = [
        &conv.features()?[..],
        &conv.filter[1..],
        &[u64::from(!pass.is_pooling())],
    ]
    .concat();
    Ok(FamilyProblem::new(conv, operands).multiplying(&factors))
}

fn name(pass: Pass, role: Role) -> &'static str {
    match (pass, role) {
        (Pass::DataGradient, Role::Image) => "grad_x",
        (Pass::WeightGradient, Role::Filter) => "grad_w",
        (Pass::DataGradient | Pass::WeightGradient, Role::Features) => "grad_out",
        (_, Role::Image) => "x",
        (_, Role::Filter) => "w",
        (_, Role::Features) => "out",
    }
}
