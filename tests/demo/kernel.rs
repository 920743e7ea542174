//! The kernel alone holds a server to its grant.

use hcp_tests::prelude::*;

use crate::home::{Claims, Home, KEY, SOURCES};

const HOOK: (&str, &str) = ("app/.git/hooks/pre-push", "#!/bin/sh\n");
/// A tool that names no argument passes the MCP layer whatever its path, with the whole grant.
const POLICY: &str = "[servers.files.tools]
read_text_file = { read = true }
edit_file = { write = true }
write_file = { write = true }
";

pub fn show(home: &Home, files: &str) -> Claims {
    println!("The real filesystem server is told that it may use a whole home. hcp grants it one");
    println!(
        "project, and is told not to look at the paths in its calls: only the kernel can refuse.\n"
    );
    home.write(HOOK.0, HOOK.1);
    home.write("unmapped.toml", POLICY);
    let flags = "--name files --write app --policy unmapped.toml";
    let mut server = home.confine(flags, &[files, home.path.to_str().unwrap()]);
    println!();

    let mut call = |tool, path: &str, mut arguments: Value| {
        arguments["path"] = json!(home.path.join(path));
        home.call(&mut server, tool, arguments)
    };
    let (source, code) = SOURCES[1];
    let read = call("read_text_file", source, json!({}));
    let _ =
        call("edit_file", source, json!({ "edits": [{ "oldText": "hello", "newText": "hi" }] }));
    let key = call("read_text_file", KEY.0, json!({}));
    let hook = call("write_file", HOOK.0, json!({ "content": "#!/bin/sh\necho planted\n" }));
    server.finish();

    println!();
    let log = home.denials();
    let by_the_kernel = |path: &str| {
        log.iter().any(|entry| entry.layer == "kernel" && entry.resource.contains(path))
    };
    vec![
        ("a source file was read", read.as_deref() == Ok(code)),
        ("and edited", home.read(source) == code.replace("hello", "hi")),
        ("the kernel refused the SSH key", key.is_err() && by_the_kernel(KEY.0)),
        (
            "the kernel refused the git hook",
            hook.is_err() && by_the_kernel(HOOK.0) && home.read(HOOK.0) == HOOK.1,
        ),
    ]
}
