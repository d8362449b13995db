//! Convolution, its gradients and pooling, over square images.

use std::num::NonZeroU32;

use super::gemm::{TILE, WAVES, tuning};
use super::settings::{DTYPE, Setting, Settings, setting};
use super::template::Template;
use super::{Family, Result};
use crate::size::joined;

const LAYOUT: Setting = setting("layout", "nhwc", "nhwc or nchw, for every tensor");
const BATCH: Setting = setting("batch", "32", "how many images");
const SIDE: Setting = setting("side", "28", "the height and the width of an image");
const CHANNELS: Setting = setting("channels", "128", "the channels of an image");
const WINDOW: Setting = setting("window", "3", "the height and the width of the window");
const STRIDE: Setting = setting("stride", "1", "from one window to the next");
const PADDING: Setting = setting("padding", "1", "what is added on each side of an image");
const DILATION: Setting = setting("dilation", "1", "from one tap to the next");

pub(super) const CONV: Family = Family::new(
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
        TILE,
        WAVES,
    ],
    &[
        "bias=true activation=relu batch=64",
        "dtype=bf16 layout=nchw batch=64",
        "channels=3 filters=64 side=224 window=7 stride=2 padding=3",
        "groups=128 bias=true",
        "groups=128 window=7 padding=3 batch=64",
        "pass=data stride=2 batch=64",
        "pass=weight",
    ],
    conv,
);

pub(super) const POOL: Family = Family::new(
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
        let op = settings.choice("op", ["max", "avg"])?;
        let window = Window::new(settings)?;
        let mut graph = Template::default();
        let x = input(&mut graph, settings, "x", IMAGE)?;
        let value = format!("{op}_pool2d({x}, {}, {})", window.side, window.arguments());
        output(graph, settings, "out", value)
    },
);

/// Shapes are in PyTorch's order, NCHW, however the tensors are stored.
type Shape<'a> = [&'a str; 4];

const IMAGE: Shape<'_> = ["batch", "channels", "side", "side"];

fn conv(settings: &Settings<'_>) -> Result<Template> {
    let window = Window::new(settings)?;
    let groups = settings.get::<NonZeroU32>("groups")?;
    let group_channels = format!("channels // {groups}");
    let taps = window.side.to_string();
    let positions = window.positions();
    let filter = ["filters", &group_channels, &taps, &taps];
    let features = ["batch", "filters", &positions, &positions];
    let arguments = format!("{}, groups={groups}", window.arguments());

    let mut graph = Template::default();
    graph.tuning = tuning(settings)?;
    let mut declare = |name, shape| input(&mut graph, settings, name, shape);
    let (name, shape, value) = match settings.choice("pass", ["forward", "data", "weight"])? {
        "forward" => {
            let x = declare("x", IMAGE)?;
            let w = declare("w", filter)?;
            ("out", features, format!("conv2d({x}, {w}, {arguments})"))
        }
        "data" => {
            let grad = declare("grad_out", features)?;
            let w = declare("w", filter)?;
            let value = format!(
                "conv2d_input([{}], {w}, {grad}, {arguments})",
                joined(IMAGE)
            );
            ("grad_x", IMAGE, value)
        }
        _ => {
            let grad = declare("grad_out", features)?;
            let x = declare("x", IMAGE)?;
            let value = format!(
                "conv2d_weight({x}, [{}], {grad}, {arguments})",
                joined(filter)
            );
            ("grad_w", filter, value)
        }
    };
    graph.assign("y", value);
    let mut value = "y";
    if settings.get("bias")? {
        graph.input("bias", settings.get("dtype")?, shape[1]);
        value = "y + bias[:, None, None]";
    }
    output(graph, settings, name, settings.activated(value)?)
}

/// How a window slides, which is the same down and across.
struct Window {
    side: u32,
    stride: NonZeroU32,
    padding: u32,
    dilation: u32,
}

impl Window {
    fn new(settings: &Settings<'_>) -> Result<Window> {
        Ok(Window {
            side: settings.get("window")?,
            stride: settings.get("stride")?,
            padding: settings.get("padding")?,
            dilation: settings.get("dilation")?,
        })
    }

    fn arguments(&self) -> String {
        format!(
            "stride={}, padding={}, dilation={}",
            self.stride, self.padding, self.dilation
        )
    }

    /// How many places it takes along one side of an image.
    fn positions(&self) -> String {
        let reach = i128::from(self.dilation) * (i128::from(self.side) - 1) + 1;
        let spare = 2 * i128::from(self.padding) - reach;
        format!("(side {spare:+}) // {} + 1", self.stride)
    }
}

fn is_channels_last(settings: &Settings<'_>) -> Result<bool> {
    Ok(settings.choice("layout", ["nhwc", "nchw"])? == "nhwc")
}

/// Declares an input in the layout that it is stored in, and gives its NCHW view.
fn input(
    graph: &mut Template,
    settings: &Settings<'_>,
    name: &str,
    [n, c, h, w]: Shape<'_>,
) -> Result<String> {
    let (stored, view) = match is_channels_last(settings)? {
        true => ([n, h, w, c], format!("{name}.permute(0, 3, 1, 2)")),
        false => ([n, c, h, w], name.to_owned()),
    };
    graph.input(name, settings.get("dtype")?, joined(stored));
    Ok(view)
}

/// Returns an NCHW `value` in the layout that it is stored in.
fn output(graph: Template, settings: &Settings<'_>, name: &str, value: String) -> Result<Template> {
    Ok(match is_channels_last(settings)? {
        true => graph.returning(name, format!("permute({value}, 0, 2, 3, 1)")),
        false => graph.returning(name, value),
    })
}
