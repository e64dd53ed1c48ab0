use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::in_time;

/// A command line, split at spaces, that none of the developer's own variables reach.
pub fn command(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
    command
}

/// A running program, which is killed when this is dropped.
pub struct Process {
    child: Child,
    stdout: Option<Lines<BufReader<ChildStdout>>>,
}

impl Process {
    /// Starts `command`.
    pub fn start(mut command: Command) -> Self {
        command.stdout(Stdio::piped());
        let mut child = spawn(command);
        let stdout = child.stdout.take().map(|stdout| BufReader::new(stdout).lines());
        Self { child, stdout }
    }

    /// Starts `command` with all its output going to `log`.
    pub fn logging_to(log: &Path, mut command: Command) -> Self {
        let open = || File::options().create(true).append(true).open(log).expect("a log file");
        command.stdout(open()).stderr(open());
        Self { child: spawn(command), stdout: None }
    }

    /// The next line that it prints.
    pub async fn line(&mut self) -> String {
        let stdout = self.stdout.as_mut().expect("its output is not logged");
        let line = in_time("a line of output", stdout.next_line()).await;
        line.expect("its output is text").expect("the program ended early")
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id().expect("it has not been waited for")
    }

    /// Sends the signal called `name`, such as `SIGSTOP`.
    pub fn signal(&self, name: &str) {
        let signal: Signal = name.parse().expect("a signal's name");
        kill(Pid::from_raw(self.id().cast_signed()), signal).expect("it is our child");
    }

    /// Sends a signal, and waits for the end.
    pub async fn end(self, signal: &str) -> ExitStatus {
        self.signal(signal);
        self.wait().await
    }

    /// Waits for the end.
    pub async fn wait(mut self) -> ExitStatus {
        in_time("the program to end", self.child.wait()).await.expect("it is our child")
    }
}

/// What a program left behind.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code.
    pub code: i32,
    /// What it printed.
    pub stdout: String,
    /// What it complained of.
    pub stderr: String,
}

impl Finished {
    /// What it printed, given that it succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    /// Asserts that it ended with `code`, and that its complaint has `words`.
    #[track_caller]
    pub fn failure(&self, code: i32, words: &str) {
        assert!(self.code == code && self.stderr.contains(words), "not {code}, {words}: {self:?}");
    }
}

/// Runs `command` to its end.
pub async fn run(mut command: Command) -> Finished {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = in_time("the program to end", spawn(command).wait_with_output()).await;
    let output = output.expect("it is our child");
    let text = |bytes| String::from_utf8(bytes).expect("its output is text");
    let code = output.status.code().expect("no signal ended it");
    Finished { code, stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn spawn(command: Command) -> Child {
    let program = command.get_program().display().to_string();
    let child = tokio::process::Command::from(command).kill_on_drop(true).spawn();
    child.unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
}
