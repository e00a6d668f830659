//! The seam between the kinds of handler and the engine, which knows only [`Runner`].

pub(super) mod failure;
pub(super) mod route;

use std::collections::HashMap;

use self::failure::{BatchResult, Failure, HandlerResult};
use self::route::Decode;
use super::{Cancellation, Context};
use crate::api::put::only;
use crate::{Error, ErrorKind, Fenced, Store, Transactor, Verdict};

/// How one job's handler ended.
#[derive(Clone, Debug)]
pub(super) enum Ending {
    Done,
    /// Done, and saved as such by the handler's own transaction.
    Committed,
    /// The handler's transaction could not begin or commit, through no fault of the job.
    StoreFailed(Error),
    Failed(Failure),
}

impl From<HandlerResult> for Ending {
    fn from(result: HandlerResult) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Done)
    }
}

/// Why a handler's transaction did not commit.
enum Rollback {
    Handler(Failure),
    Store(Error),
}

impl From<Error> for Rollback {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

type BlockingFn = dyn Fn(&[Context]) -> Vec<Ending> + Send + Sync;
#[cfg(feature = "tokio")]
type EndingsFuture = std::pin::Pin<Box<dyn Future<Output = Vec<Ending>> + Send>>;
#[cfg(feature = "tokio")]
pub(super) type AsyncFn = dyn Fn(&[Context]) -> EndingsFuture + Send + Sync;

/// Makes one call of a handler, and gives an ending for each of its jobs, in order.
pub(super) enum Runner {
    Blocking(Box<BlockingFn>),
    #[cfg(feature = "tokio")]
    Async(Box<AsyncFn>),
}

fn input<I>(decode: Decode<I>, context: &Context) -> Result<I, Failure> {
    decode(context).map_err(|error| Failure::undecodable(&error))
}

impl Runner {
    fn each(run: impl Fn(&Context) -> Result<Ending, Failure> + Send + Sync + 'static) -> Self {
        let ending = move |context: &Context| run(context).unwrap_or_else(Ending::Failed);
        Self::Blocking(Box::new(move |contexts| {
            contexts.iter().map(&ending).collect()
        }))
    }

    pub(super) fn single<I: 'static>(
        decode: Decode<I>,
        handler: impl Fn(I, Context) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        Self::each(move |context| Ok(handler(input(decode, context)?, context.clone()).into()))
    }

    pub(super) fn transactional<I: 'static, D: Transactor>(
        store: D,
        decode: Decode<I>,
        handler: impl Fn(I, Context, &mut D::Tx) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        Self::each(move |context| {
            let input = input(decode, context)?;
            let committed = store.write(|tx| {
                // The wait for the lock may have used up the attempt's time.
                if context.cancellation() == Some(Cancellation::TimedOut) {
                    let late = "the handler's timeout passed before its transaction began";
                    return Err(Error::classified(ErrorKind::TimedOut, late).into());
                }
                handler(input, context.clone(), tx).map_err(Rollback::Handler)?;
                // The fence comes last: a row locked for the whole handler would stall its extends.
                let done = [context.lease().settle(Verdict::Done)];
                if context.conclude().is_none() && only(tx.settle(&done)?)? == Fenced::Applied {
                    return Ok(());
                }
                let stale = "the attempt lost its lease or its time, and was rolled back";
                Err(Rollback::Handler(stale.into()))
            });
            match committed {
                Ok(()) => Ok(Ending::Committed),
                Err(Rollback::Store(error)) if error.is_retryable() => {
                    Ok(Ending::StoreFailed(error))
                }
                Err(Rollback::Store(error)) => Err(error.into()),
                Err(Rollback::Handler(failure)) => Err(failure),
            }
        })
    }

    pub(super) fn batch<I: 'static>(
        decode: Decode<I>,
        handler: impl Fn(Vec<(I, Context)>) -> BatchResult + Send + Sync + 'static,
    ) -> Self {
        Self::Blocking(Box::new(move |contexts| {
            let (items, batch) = Batch::decode(decode, contexts);
            batch.endings(if items.is_empty() {
                Ok(Vec::new())
            } else {
                handler(items)
            })
        }))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn single_async<I: Send + 'static, F>(
        decode: Decode<I>,
        handler: impl Fn(I, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        Self::batch_async(decode, move |items| {
            let start = |(input, context): (I, Context)| (context.id(), handler(input, context));
            let call = items.into_iter().next().map(start);
            async move {
                let Some((id, call)) = call else {
                    return Ok(Vec::new());
                };
                Ok(vec![(id, call.await)])
            }
        })
    }

    #[cfg(feature = "tokio")]
    pub(super) fn batch_async<I: Send + 'static, F>(
        decode: Decode<I>,
        handler: impl Fn(Vec<(I, Context)>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = BatchResult> + Send + 'static,
    {
        Self::Async(Box::new(move |contexts| {
            let (items, batch) = Batch::decode(decode, contexts);
            let call = (!items.is_empty()).then(|| handler(items));
            Box::pin(async move {
                let Some(call) = call else {
                    return batch.endings(Ok(Vec::new()));
                };
                batch.endings(call.await)
            })
        }))
    }
}

/// For each job of a call: its id if the handler was given it, or why it was not.
struct Batch(Vec<Result<crate::JobId, Failure>>);

impl Batch {
    fn decode<I>(decode: Decode<I>, contexts: &[Context]) -> (Vec<(I, Context)>, Self) {
        let mut items = Vec::with_capacity(contexts.len());
        let jobs = contexts.iter().map(|context| {
            items.push((input(decode, context)?, context.clone()));
            Ok(context.id())
        });
        let batch = Self(jobs.collect());
        (items, batch)
    }

    fn endings(self, result: BatchResult) -> Vec<Ending> {
        let missing = result.as_ref().err().cloned();
        let mut given = HashMap::new();
        for (id, result) in result.into_iter().flatten() {
            // A job that is named twice is done only if both say so.
            let entry = given.entry(id).or_insert(Ok(()));
            if entry.is_ok() {
                *entry = result;
            }
        }
        let missing = || {
            missing
                .clone()
                .unwrap_or_else(|| "the batch handler gave it no outcome".into())
        };
        let result = |job: Result<_, _>| given.remove(&job?).unwrap_or_else(|| Err(missing()));
        self.0.into_iter().map(result).map(Ending::from).collect()
    }
}
