//! Passes predrain's notice to the app in this pod, and tells the controller when the app is ready to go.

// Only Linux has the lifecycle commands.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod hook;
mod log;
mod notice_file;
mod options;
mod routes;
#[cfg(target_os = "linux")]
mod runner;
mod server;
mod stop_limit;
#[cfg(target_os = "linux")]
mod stopping;

use std::{io, process::ExitCode, rc::Rc};

use tokio::{sync::watch, task::LocalSet};

use crate::{
    hook::Hook,
    notice_file::NoticeFile,
    options::{Command, Options},
    routes::Routes,
    stop_limit::StopLimit,
};

fn main() -> ExitCode {
    let options = match Command::parse(std::env::args_os().skip(1)) {
        Ok(Command::Run(options)) => options,
        #[cfg(target_os = "linux")]
        Ok(Command::Leave { port }) => return exit_code(stopping::pre_stop::leave(port)),
        #[cfg(target_os = "linux")]
        Ok(Command::Settle {
            floor,
            max_wait,
            port,
        }) => {
            stopping::pre_stop::settle(floor, max_wait, port);
            return ExitCode::SUCCESS;
        }
        #[cfg(target_os = "linux")]
        Ok(Command::Install(target)) => return exit_code(stopping::pre_stop::install(&target)),
        #[cfg(target_os = "linux")]
        Ok(Command::PostStart { runner, then }) => {
            return exit_code(runner::post_start(&runner, &then));
        }
        #[cfg(target_os = "linux")]
        Ok(Command::Runner(runner)) => runner::serve(&runner),
        Ok(Command::Print(text)) => {
            println!("{text}");
            return ExitCode::SUCCESS;
        }
        #[cfg(not(target_os = "linux"))]
        Ok(_) => return exit_code(Err(io::ErrorKind::Unsupported.into())),
        Err(error) => {
            eprintln!("predrain-sidecar: {error}\nTry --help.");
            return ExitCode::from(2);
        }
    };
    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .and_then(|runtime| {
            let result = LocalSet::new().block_on(&runtime, run(options));
            // A name look-up that hangs must not delay the exit.
            runtime.shutdown_background();
            result
        });
    exit_code(result)
}

fn exit_code(result: io::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error(error);
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> io::Result<()> {
    let stopped = stop_signal()?;
    let listener = server::bind(options.listen).await?;
    let address = listener.local_addr()?;
    log::info(format_args!("listening on {address}"));

    let file = Rc::new(NoticeFile::open(options.notice_file));
    let mut hooks = Vec::from_iter(options.hook_url.map(Hook::Url));
    #[cfg(target_os = "linux")]
    hooks.extend(
        options
            .runner_socket
            .and_then(|it| runner::Caller::listen(&it))
            .map(Hook::Runner),
    );
    let progress = (!hooks.is_empty()).then(|| {
        let (report, progress) = watch::channel(None);
        tokio::task::spawn_local(hook::relay(hooks, file.subscribe(), report));
        progress
    });
    let limit = Rc::new(StopLimit::new(std::env::var("POD_UID").ok()));
    // Only log a failure: notices still work, and a sidecar that exits would make the pod unready.
    #[cfg(target_os = "linux")]
    if let Err(error) = stopping::start(
        address.port(),
        options.settling,
        file.clone(),
        progress.clone(),
        limit.clone(),
    ) {
        log::error(format_args!("can't serve the preStop hooks: {error}"));
    }
    tokio::select! {
        never = server::serve(listener, Routes::new(file.clone(), progress, limit)) => match never {},
        never = file.follow() => match never {},
        // The kubelet signals a native sidecar only after the app has stopped, so nobody is left to serve.
        () = stopped => log::info("stopping"),
    }
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
    })
}
