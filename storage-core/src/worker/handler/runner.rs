//! A handler with its input type erased.

use super::batch::Batch;
use super::route::{Decode, input};
use super::transactional::{self, Permits};
use crate::Transactor;
use crate::worker::call::{Ending, PerJob};
use crate::worker::context::Context;
use crate::worker::failure::{BatchResult, HandlerResult};
use crate::worker::settings::Execution;

type BlockingFn = dyn Fn(&[Context]) -> PerJob<Ending> + Send + Sync;
type TransactionalFn = dyn Fn(&Context, &dyn Permits) -> Ending + Send + Sync;
#[cfg(feature = "tokio")]
type EndingsFuture = std::pin::Pin<Box<dyn Future<Output = PerJob<Ending>> + Send>>;
#[cfg(feature = "tokio")]
pub(crate) type AsyncFn = dyn Fn(&[Context]) -> EndingsFuture + Send + Sync;

/// Makes one call of a handler, and gives an ending for each of its jobs, in order.
pub(crate) enum Runner {
    Blocking(Box<BlockingFn>),
    Transactional(Box<TransactionalFn>),
    #[cfg(feature = "tokio")]
    Async(Box<AsyncFn>),
}

impl Runner {
    pub(crate) fn execution(&self) -> Execution {
        match self {
            Self::Blocking(_) => Execution::Thread,
            Self::Transactional(_) => Execution::Transaction,
            #[cfg(feature = "tokio")]
            Self::Async(_) => Execution::Task,
        }
    }

    pub(crate) fn single<I: 'static>(
        decode: Decode<I>,
        handler: impl Fn(I, Context) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        let run = move |context: &Context| handler(input(decode, context)?, context.clone());
        Self::Blocking(Box::new(move |contexts| [run(&contexts[0]).into()].into()))
    }

    pub(crate) fn transactional<I: 'static, D: Transactor>(
        store: D,
        decode: Decode<I>,
        handler: impl Fn(I, Context, &mut D::Tx) -> HandlerResult + Send + Sync + 'static,
    ) -> Self {
        Self::Transactional(Box::new(move |context, permits| {
            match input(decode, context) {
                Ok(input) => transactional::run(&store, permits, context, |tx| {
                    handler(input, context.clone(), tx)?;
                    context.check_result()
                }),
                Err(undecodable) => Ending::Failed(undecodable),
            }
        }))
    }

    pub(crate) fn batch<I: 'static>(
        decode: Decode<I>,
        handler: impl Fn(Vec<(I, Context)>) -> BatchResult + Send + Sync + 'static,
    ) -> Self {
        Self::Blocking(Box::new(move |contexts| {
            let (items, batch) = Batch::decode(decode, contexts);
            if items.is_empty() {
                return batch.endings(Ok(Vec::new()));
            }
            batch.endings(handler(items))
        }))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn single_async<I: Send + 'static, F>(
        decode: Decode<I>,
        handler: impl Fn(I, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        Self::Async(Box::new(move |contexts| {
            let context = &contexts[0];
            let call = input(decode, context).map(|input| handler(input, context.clone()));
            Box::pin(async move {
                match call {
                    Ok(call) => [call.await.into()].into(),
                    Err(undecodable) => [Ending::Failed(undecodable)].into(),
                }
            })
        }))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn batch_async<I: Send + 'static, F>(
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
