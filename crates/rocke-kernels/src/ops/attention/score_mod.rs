//! FlexAttention's `score_mod` and `mask_mod`, which the caller writes as closures.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rocke_arch::{ParamKind, Scalar};
use rocke_ir::{Builder, Val};

/// Where some scores are. Each field is an i32 vector, with an element for each score.
#[derive(Clone, Copy)]
pub struct Site<'k> {
    /// The sequence.
    pub batch: Val<'k>,
    /// The queries' head.
    pub head: Val<'k>,
    /// The query's position in its sequence.
    pub query: Val<'k>,
    /// The key's position in its sequence.
    pub key: Val<'k>,
    /// How many queries the sequence has.
    pub queries: Val<'k>,
    /// How many keys it has.
    pub keys: Val<'k>,
}

type Function = dyn for<'k> Fn(Val<'k>, Site<'k>) -> Val<'k> + Send + Sync;

/// A closure, known by the IR that it writes: two that write the same share a compiled kernel.
#[derive(Clone)]
pub(super) struct Rule {
    function: Arc<Function>,
    text: Arc<str>,
}

impl Rule {
    fn new(
        function: impl for<'k> Fn(Val<'k>, Site<'k>) -> Val<'k> + Send + Sync + 'static,
    ) -> Rule {
        let k = Builder::new("rule", [1, 1, 1]);
        let param = |name, ty| k.param(name, ParamKind::scalar(ty)).splat(2);
        let [batch, head, query, key, queries, keys] =
            ["batch", "head", "query", "key", "queries", "keys"]
                .map(|name| param(name, Scalar::I32));
        let result = function(
            param("score", Scalar::F32),
            Site {
                batch,
                head,
                query,
                key,
                queries,
                keys,
            },
        );
        k.param(
            "result",
            ParamKind::pointer(Scalar::F32, rocke_arch::Access::Write),
        )
        .store(result);
        Rule {
            function: Arc::new(function),
            text: k.finish().to_string().into(),
        }
    }

    pub fn apply<'k>(&self, score: Val<'k>, site: Site<'k>) -> Val<'k> {
        (self.function)(score, site)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// A `score_mod`: a function from a vector of scaled f32 scores to another. It must treat vectors
/// of any length alike.
#[doc(alias = "score_mod")]
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ScoreChange {
    pub(super) value: Rule,
    pub(super) derivative: Option<Rule>,
}

impl ScoreChange {
    /// A change for the forward pass.
    pub fn new(
        value: impl for<'k> Fn(Val<'k>, Site<'k>) -> Val<'k> + Send + Sync + 'static,
    ) -> ScoreChange {
        ScoreChange {
            value: Rule::new(value),
            derivative: None,
        }
    }

    /// Adds its derivative by the score, which the backward pass needs.
    #[must_use]
    pub fn with_derivative(
        self,
        derivative: impl for<'k> Fn(Val<'k>, Site<'k>) -> Val<'k> + Send + Sync + 'static,
    ) -> ScoreChange {
        ScoreChange {
            derivative: Some(Rule::new(derivative)),
            ..self
        }
    }
}

/// A `mask_mod`: a function that gives a vector of bools, true where the key is visible.
#[doc(alias = "mask_mod")]
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct KeyFilter(pub(super) Rule);

impl KeyFilter {
    /// A filter. Hidden scores are still computed: a [`BlockMask`](super::BlockMask) saves that
    /// work.
    pub fn new(
        is_visible: impl for<'k> Fn(Site<'k>) -> Val<'k> + Send + Sync + 'static,
    ) -> KeyFilter {
        KeyFilter(Rule::new(move |score, site| {
            is_visible(site).select(score, f32::NEG_INFINITY)
        }))
    }
}
