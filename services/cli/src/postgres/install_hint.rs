//! Says how to install Postgres on this system.

/// A sentence without its full stop, for the `major` version or for the system's default one.
pub fn install_hint(major: Option<u32>) -> String {
    let os_release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let system = if cfg!(target_os = "macos") { "ID=macos" } else { &os_release };
    match command(system, major) {
        Some(command) => format!("Install it with `{command}`"),
        None => "Install it from https://www.postgresql.org/download/".to_owned(),
    }
}

fn command(os_release: &str, major: Option<u32>) -> Option<String> {
    let version = |separator| major.map(|major| format!("{separator}{major}")).unwrap_or_default();
    let mut families = os_release
        .lines()
        .filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")))
        .flat_map(|ids| ids.trim_matches(['"', '\'']).split(' '));
    families.find_map(|family| match family {
        "macos" => {
            Some(format!("brew install postgresql@{}", major.unwrap_or(super::download::MAJOR)))
        }
        "debian" | "ubuntu" => Some(format!("sudo apt install postgresql{}", version("-"))),
        // The default stream of RHEL 8 and 9 is too old.
        "rhel" if os_release.contains("platform:el8") || os_release.contains("platform:el9") => {
            Some(format!("sudo dnf module install postgresql:{}/server", major.unwrap_or(16)))
        }
        "fedora" | "rhel" => Some(format!("sudo dnf install postgresql{}-server", version(""))),
        "suse" => Some(format!("sudo zypper install postgresql{}-server", version(""))),
        "alpine" => Some(format!("sudo apk add postgresql{}", version(""))),
        "arch" if major.is_none() => Some("sudo pacman -S postgresql".to_owned()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_gets_the_command_of_its_family() {
        let rocky = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nPLATFORM_ID=\"platform:el9\"";
        for (os_release, major, expected) in [
            ("ID=debian", None, Some("sudo apt install postgresql")),
            ("ID=pop\nID_LIKE=\"ubuntu debian\"", Some(16), Some("sudo apt install postgresql-16")),
            (rocky, None, Some("sudo dnf module install postgresql:16/server")),
            ("ID=macos", Some(15), Some("brew install postgresql@15")),
            ("ID=nixos", None, None),
        ] {
            assert_eq!(command(os_release, major).as_deref(), expected);
        }
    }
}
